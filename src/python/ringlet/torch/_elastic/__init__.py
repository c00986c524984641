"""The parts of ``ringlet.torch.Elastic``. docs/elastic.md has the words and the protocol."""
