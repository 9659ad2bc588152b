method: circulant
