//! walgate: a logical decoding output plugin with a gate.
