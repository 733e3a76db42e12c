//! kubectl-outrider
