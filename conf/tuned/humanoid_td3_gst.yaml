# @package _global_
defaults:
  - halfcheetah_td3_gst
