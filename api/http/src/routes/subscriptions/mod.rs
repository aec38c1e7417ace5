//! The routes of subscriptions. Each is written once, with a relative path, and served for both kinds of owner.

mod manage;
mod receive;
mod settle;

use std::sync::Arc;

use utoipa::openapi::path::{ParameterBuilder, ParameterIn};
use utoipa::openapi::{Object, Required, Type};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::server::Server;

pub(super) fn router() -> OpenApiRouter<Arc<Server>> {
    let of_topic = under("/v1/topics/{tenant}/{namespace}/{topic}/subscriptions", "");
    of_topic.merge(under("/v1/subscriptions/{tenant}/{namespace}", "_of_namespace"))
}

/// `suffix` keeps the ids of the operations unique.
fn under(prefix: &str, suffix: &str) -> OpenApiRouter<Arc<Server>> {
    let relative = OpenApiRouter::new()
        .routes(routes!(manage::list_subscriptions))
        .routes(routes!(
            manage::put_subscription,
            manage::patch_subscription,
            manage::describe_subscription,
            manage::delete_subscription
        ))
        .routes(routes!(receive::receive))
        .routes(routes!(settle::ack))
        .routes(routes!(settle::nack))
        .routes(routes!(settle::extend))
        .routes(routes!(manage::seek))
        .routes(routes!(manage::skip))
        .routes(routes!(manage::redrive))
        .routes(routes!(receive::leave));
    let mut router = OpenApiRouter::new().nest(prefix, relative);
    for (path, item) in &mut router.get_openapi_mut().paths.paths {
        let methods = [&mut item.get, &mut item.put, &mut item.patch, &mut item.post, &mut item.delete];
        for operation in methods.into_iter().flatten() {
            operation.operation_id.iter_mut().for_each(|id| id.push_str(suffix));
            let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
            let parameters = names.map(|name| {
                let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
                parameter.required(Required::True).schema(Some(Object::with_type(Type::String))).build().into()
            });
            operation.parameters.get_or_insert_default().splice(..0, parameters);
        }
    }
    router
}
