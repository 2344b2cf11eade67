//! `<tls>` and `<authentication>`.

use crate::config::context::Context;
use crate::config::node::Node;

pub fn refuse_unsupported(cx: &Context<'_>, parent: &Node) {
    let tls = parent.child("tls").filter(|tls| tls.flag("enabled") != Some(false));
    for node in tls.into_iter().chain(parent.list("authentication").filter(|login| login.name() != "none")) {
        cx.error(node, format!("<{}> is not supported yet", node.name()), "use a listener that does not need it");
    }
}
