<!-- A part of IoTDB that the lab fetches. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>cq-shim</groupId>
  <artifactId>lab</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.iotdb</groupId>
      <artifactId>${iotdb.artifact}</artifactId>
      <version>${iotdb.version}</version>
      <exclusions>
        <!-- Not needed to run, and its version range sends Maven to other repositories. -->
        <exclusion>
          <groupId>com.bugsnag</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
