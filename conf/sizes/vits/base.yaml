# @package _global_
# The paper's size, which conf/model/vits.yaml states.
