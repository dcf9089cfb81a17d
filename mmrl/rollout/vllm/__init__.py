"""Sampling with vLLM, in this process or from a server. vLLM itself is imported only once it is used."""
