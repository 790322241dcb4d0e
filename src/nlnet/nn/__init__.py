"""The non-local operation and block. Imports only torch."""
