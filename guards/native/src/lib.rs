//! outrider-native
