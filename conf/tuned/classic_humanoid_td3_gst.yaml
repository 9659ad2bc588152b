# @package _global_
defaults:
  - classic_halfcheetah_td3_gst
