//! A route of the admin API, declared once, beside its handler. Both the router and the OpenAPI document are
//! made from these.

use axum::handler::Handler;
use axum::routing::{MethodRouter, get, post};
use serde_json::Value;

use super::Admin;
use super::openapi::Schemas;

pub(super) struct Route {
    pub(super) path: &'static str,
    /// The HTTP method, in lower case as OpenAPI writes it.
    pub(super) method: &'static str,
    pub(super) handler: MethodRouter<Admin>,
    /// Returns the route's OpenAPI operation.
    pub(super) describe: fn(&mut Schemas) -> Value,
}

impl Route {
    pub(super) fn get<T: 'static>(
        path: &'static str,
        handler: impl Handler<T, Admin>,
        describe: fn(&mut Schemas) -> Value,
    ) -> Self {
        Self {
            path,
            method: "get",
            handler: get(handler),
            describe,
        }
    }

    pub(super) fn post<T: 'static>(
        path: &'static str,
        handler: impl Handler<T, Admin>,
        describe: fn(&mut Schemas) -> Value,
    ) -> Self {
        Self {
            path,
            method: "post",
            handler: post(handler),
            describe,
        }
    }
}
