"""How models differ in their MPSs."""
