"""Running outside agents, and speaking the Agent Client Protocol to them. It knows no journal."""
