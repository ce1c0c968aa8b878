// A receiver on Node's own servers. Usage: node receiver.js KEY_FILE CERTIFICATE_FILE
// It prints the loopback port of each server as JSON, and exits when its standard input closes.
const crypto = require('node:crypto');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');

const credentials = { key: fs.readFileSync(process.argv[2]), cert: fs.readFileSync(process.argv[3]) };

function hasValidSignature(header, body) {
  const { t, v1 } = Object.fromEntries(header.split(',').map((field) => field.split('=')));
  return v1 === crypto.createHmac('sha256', 'secret').update(`${t}.`).update(body).digest('hex');
}

async function handleRequest(request, response) {
  const body = Buffer.concat(await request.toArray());
  const echoRequest = () => response.end(`HTTP/${request.httpVersion} ${request.url} ${request.headers['x-key']}`);
  const signature = request.headers['hotcodepush-signature'];
  if (signature && !hasValidSignature(signature, body)) {
    response.writeHead(401).end();
  } else if (request.url === '/slow') {
    setTimeout(echoRequest, 20);
  } else if (request.url === '/upgrade') {
    request.socket.write('HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n');
  } else if (request.url === '/renegotiate' && request.httpVersion === '2.0') {
    request.stream.close(http2.constants.NGHTTP2_HTTP_1_1_REQUIRED); // as IIS does before it renegotiates
  } else if (request.url === '/renegotiate') {
    request.socket.renegotiate({ requestCert: true, rejectUnauthorized: false }, (error) => error || echoRequest());
  } else {
    echoRequest();
  }
}

async function startServers() {
  const servers = {
    http1: http.createServer(),
    http2: http2.createSecureServer({ ...credentials, settings: { maxConcurrentStreams: 10 } }),
    tls12: https.createServer({ ...credentials, maxVersion: 'TLSv1.2' }),
    tls12WithHTTP2: http2.createSecureServer({ ...credentials, maxVersion: 'TLSv1.2', allowHTTP1: true }),
  };
  const ports = {};
  for (const [name, server] of Object.entries(servers)) {
    server.on('request', (request, response) => handleRequest(request, response).catch(() => response.destroy()));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    ports[name] = String(server.address().port);
  }
  console.log(JSON.stringify(ports));
  process.stdin.on('end', () => process.exit()).resume();
}

startServers();
