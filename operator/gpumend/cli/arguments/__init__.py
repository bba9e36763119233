"""The arguments and the help of the commands that talk to a cluster. Each imports its work only when it runs."""
