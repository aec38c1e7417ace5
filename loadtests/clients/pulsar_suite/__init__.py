"""Esker through Apache Pulsar's official Python client, and through Pulsar's HTTP routes."""
