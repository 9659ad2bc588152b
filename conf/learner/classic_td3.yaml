# @package _global_
defaults:
  - optional task: classic_${env}_td3
