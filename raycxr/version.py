"""The version stands here, since a cluster's workers may be sent the code without installing it."""

VERSION = "0.1.0"
