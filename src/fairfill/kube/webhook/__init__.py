"""The admission webhook, which vouches for who made each pod, and the certificates of an installation."""
