import java.io.IOException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.ZoneId;
import java.util.List;
import org.apache.iotdb.jdbc.Config;
import org.apache.iotdb.rpc.IoTDBConnectionException;
import org.apache.iotdb.rpc.StatementExecutionException;
import org.apache.iotdb.session.Session;

/**
 * Uses IoTDB's Java clients as root. The arguments are "jdbc", "jdbc-compact" or "session", a host,
 * a port, for JDBC a dialect, and the statements. IOTDB_PASSWORD has the password, and the JVM's
 * zone is the session's.
 */
public final class JavaClients {
  private static final String PASSWORD = System.getenv("IOTDB_PASSWORD");

  private JavaClients() {}

  /** A session with the default settings, which learns the DataNodes in the background. */
  private static final class UsualSession extends Session {
    UsualSession(Builder builder) {
      super(builder);
    }

    void waitForAnotherPortThan(int port) throws InterruptedException {
      while (availableNodes.get().stream().allMatch(node -> node.port == port)) {
        Thread.sleep(10);
      }
    }
  }

  /**
   * Runs each statement through the method that suits it, and prints its rows as the CLI does, or
   * its error. One that begins with BATCH goes in a batch.
   */
  private static void jdbc(String host, int port, String dialect, List<String> statements)
      throws ClassNotFoundException, SQLException {
    Class.forName("org.apache.iotdb.jdbc.IoTDBDriver");
    String url = "jdbc:iotdb://" + host + ":" + port + "?sql_dialect=" + dialect;
    try (Connection connection = DriverManager.getConnection(url, "root", PASSWORD);
        Statement statement = connection.createStatement()) {
      for (String sql : statements) {
        try {
          if (sql.startsWith("SHOW") || sql.startsWith("EXPLAIN")) {
            print(statement.executeQuery(sql));
          } else if (sql.startsWith("BATCH ")) {
            statement.addBatch(sql.substring("BATCH ".length()));
            statement.executeBatch();
          } else {
            statement.executeUpdate(sql);
          }
        } catch (SQLException refusal) {
          System.out.println("Exception: " + refusal.getMessage());
        }
      }
    }
  }

  private static void print(ResultSet rows) throws SQLException {
    try (rows) {
      int columns = rows.getMetaData().getColumnCount();
      while (rows.next()) {
        StringBuilder line = new StringBuilder("|");
        for (int column = 1; column <= columns; column++) {
          line.append(rows.getString(rows.getMetaData().getColumnName(column))).append('|');
        }
        System.out.println(line);
      }
    }
  }

  /**
   * Opens a session with the default settings and one with the manual's. Each asks a query,
   * and after a line of input runs one statement.
   */
  private static void sessions(String host, int port, String byDefault, String byManual)
      throws IOException, InterruptedException, IoTDBConnectionException {
    UsualSession usual = new UsualSession(builder(host, port));
    Session pinned = builder(host, port).enableAutoFetch(false).build();
    usual.open();
    pinned.open();
    usual.waitForAnotherPortThan(port);
    System.out.println("default query: " + listing(usual));
    System.out.println("manual query: " + listing(pinned));
    System.out.println("connected");
    System.in.read();
    System.out.println("default: " + outcome(usual, byDefault));
    System.out.println("manual: " + outcome(pinned, byManual));
  }

  private static Session.Builder builder(String host, int port) {
    return new Session.Builder()
        .host(host)
        .port(port)
        .username("root")
        .password(PASSWORD)
        .zoneId(ZoneId.systemDefault());
  }

  private static String listing(Session session) throws IoTDBConnectionException {
    try {
      session.executeQueryStatement("SHOW CQS DETAILS").closeOperationHandle();
      return "listed";
    } catch (StatementExecutionException refusal) {
      return refusal.getMessage();
    }
  }

  private static String outcome(Session session, String sql) throws IoTDBConnectionException {
    try {
      session.executeNonQueryStatement(sql);
      return "created";
    } catch (StatementExecutionException refusal) {
      return refusal.getMessage();
    } finally {
      session.close();
    }
  }

  public static void main(String[] args) throws Exception {
    int port = Integer.parseInt(args[2]);
    if (args[0].startsWith("jdbc")) {
      Config.rpcThriftCompressionEnable = args[0].equals("jdbc-compact");
      jdbc(args[1], port, args[3], List.of(args).subList(4, args.length));
    } else {
      sessions(args[1], port, args[3], args[4]);
    }
  }
}
