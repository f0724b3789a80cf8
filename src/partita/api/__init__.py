"""What goes over the wire. Bodies that the server takes are the core's own strict types; replies are here."""

DEFAULT_PORT = 7878
