method: gst
