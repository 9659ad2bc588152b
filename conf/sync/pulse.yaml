mode: pulse
