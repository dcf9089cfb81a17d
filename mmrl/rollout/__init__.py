"""Episodes and the samplers that fill them."""
