name: sac
policy_delay: 1
