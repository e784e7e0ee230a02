//! Empty: this package only brings the driver into the workspace.
