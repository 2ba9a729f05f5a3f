"""The probe service: an HTTP interface to one store, its explorer page, and its client."""
