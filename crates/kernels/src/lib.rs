//! Matrix products, attention, norms and the thread pool
