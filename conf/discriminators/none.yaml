# @package objective
discriminators: null
