"""Watches the cluster and carries out what gpumend.plan decides."""
