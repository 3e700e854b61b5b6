"""What is built on the client: models, clusters, collectives, profiles and numerics."""
