"""The networks that the benchmark trains. Each maps a batch of inputs to a (batch, outputs) tensor."""
