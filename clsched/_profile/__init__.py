"""From plain records to a graph, a summary, a timeline and a file."""
