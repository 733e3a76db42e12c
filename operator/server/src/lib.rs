//! outrider-operator
