# @package _global_
defaults:
  - optional /classic: ${env}_td3
  - optional /tuned: classic_${env}_td3_${gst}
