-- Grafana's role: it reads two views and nothing else. Run with psql after each migration; it can be run again.
\set ON_ERROR_STOP on
\getenv password GRAFANA_DATABASE_PASSWORD

BEGIN;
SELECT 'CREATE ROLE grafana' WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'grafana') \gexec
ALTER ROLE grafana LOGIN CONNECTION LIMIT 10 PASSWORD :'password';
ALTER ROLE grafana SET default_transaction_read_only = on;
ALTER ROLE grafana SET statement_timeout = '30s';
GRANT SELECT ON current_wafers, screened_tests TO grafana;
COMMIT;
