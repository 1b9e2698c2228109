"""From a queue of ops to a plan of kernel launches."""
