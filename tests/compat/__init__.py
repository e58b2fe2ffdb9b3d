"""The dialects of TVM, AKG and TBE."""
