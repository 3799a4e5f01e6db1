"""Many runs at once, such as one for each seed."""
