//! The hello-world plugin.
