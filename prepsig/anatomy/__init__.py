"""A participant's T1w image: bias, tissues, the warp to MNI space, and regions."""
