# @package _global_
defaults:
  - optional classic: ${env}_td3
