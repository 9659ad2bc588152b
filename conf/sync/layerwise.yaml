mode: layerwise
