//! A route of the admin API, declared once, beside its handler. Both the router and the OpenAPI document are
//! made from these.

use axum::handler::Handler;
use axum::routing::{MethodRouter, on};
use http::Method;
use serde_json::Value;

use super::Admin;
use super::openapi::Schemas;

pub(super) struct Route {
    pub(super) path: &'static str,
    pub(super) method: Method,
    pub(super) handler: MethodRouter<Admin>,
    /// Returns the route's OpenAPI operation.
    pub(super) describe: fn(&mut Schemas) -> Value,
}

impl Route {
    pub(super) fn new<T: 'static>(
        method: Method,
        path: &'static str,
        handler: impl Handler<T, Admin>,
        describe: fn(&mut Schemas) -> Value,
    ) -> Self {
        let filter = method.clone().try_into().expect("it is a standard method");
        Self {
            path,
            method,
            handler: on(filter, handler),
            describe,
        }
    }
}
