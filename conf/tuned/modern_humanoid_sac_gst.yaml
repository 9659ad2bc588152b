# @package _global_
defaults:
  - modern_humanoid_td3_gst
