"""The feature kinds: for each, its options, its statistic and its transform."""
