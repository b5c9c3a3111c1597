# @package model.decoder
# The decoder makes the periodicity itself, as in the paper.
