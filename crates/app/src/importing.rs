//! `import`: conversations from files and from Hermes.
