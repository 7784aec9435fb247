"""What a traced program (a jaxpr) shows before it is compiled, and tracing that sees every edit."""
