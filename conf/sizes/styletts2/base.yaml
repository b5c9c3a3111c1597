# @package _global_
# The paper's size, which conf/model/styletts2.yaml states.
