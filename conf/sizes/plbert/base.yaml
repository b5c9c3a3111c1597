# @package _global_
# The paper's size, which conf/model/plbert.yaml states.
