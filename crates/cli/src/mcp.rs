//! `clotho mcp`: the toolkit, served on standard input and output.

use std::sync::Arc;
use std::time::Duration;

use clotho_app::toolkit::Toolkit;
use clotho_app::{App, AppError};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

/// Hermes gives up on a tool after five minutes.
const PATIENCE: Duration = Duration::from_secs(240);
/// For tools under way to see the interrupt, and end what they have started.
const GRACE: Duration = Duration::from_secs(3);

struct Server(Arc<Toolkit>);

/// Until the client hangs up, or a signal comes.
pub fn serve(app: &Arc<App>) -> Result<(), AppError> {
    let failed =
        |why: String| AppError::Failed(format!("cannot speak MCP on standard input and output: {why}"));
    // A client asks its own user before a call, if it wants to.
    let server = Server(Toolkit::new(app, PATIENCE, Box::new(|_| true)).into());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| failed(error.to_string()))?;
    let serving = async {
        let running = server.serve(rmcp::transport::stdio()).await.map_err(|error| error.to_string())?;
        running.waiting().await.map(drop).map_err(|error| error.to_string())
    };
    let served = runtime.block_on(async {
        tokio::select! {
            served = serving => served,
            () = clotho_server::raised(app.interrupt().clone()) => Ok(()),
        }
    });
    app.interrupt().raise();
    runtime.shutdown_timeout(GRACE);
    served.map_err(failed)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("clotho", env!("CARGO_PKG_VERSION")))
            .with_instructions("To train a model: list environments, select one, test inference, start training, wait, and get the results.")
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |(schema, only_reads): (Value, bool)| {
            let text = |key: &str| schema["function"][key].as_str().unwrap_or_default().to_owned();
            let parameters = schema["function"]["parameters"].as_object().cloned().unwrap_or_default();
            Tool::new(text("name"), text("description"), parameters)
                .with_annotations(ToolAnnotations::new().read_only(only_reads))
        };
        Ok(ListToolsResult::with_all_items(self.0.schemas().into_iter().map(tool).collect()))
    }

    /// A refusal is `{error}` in an ordinary result. After three results marked as errors, Hermes would take the
    /// server to be down.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (toolkit, arguments) = (Arc::clone(&self.0), Value::from(request.arguments.unwrap_or_default()));
        let reply = tokio::task::spawn_blocking(move || toolkit.call(&request.name, &arguments)).await;
        let reply = reply.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(CallToolResult::success(vec![ContentBlock::text(reply)]).into())
    }
}
