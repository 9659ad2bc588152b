# Any Gymnasium task: env=gym env.id=ID, or env.id=module:ID to import the module first.
id: null
