# A server that has served, has two requests, and never takes another step.
apiVersion: apps/v1
kind: Deployment
metadata: {name: server, namespace: tenant}
spec:
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
      annotations:
        gpumend.dev/server-progress: steps_total
        gpumend.dev/server-waiting: running + queued{queue="main"}
    spec:
      terminationGracePeriodSeconds: 2
      automountServiceAccountToken: false
      dnsPolicy: Default
      containers:
        - name: server
          image: $IMAGE
          command: [python, -c]
          args:
            - |
              import os
              from http.server import BaseHTTPRequestHandler, HTTPServer
              os.open("/dev/nvidia0", os.O_RDWR)  # With nvidia-uvm open too, the stand-in GPU would compute.
              class Metrics(BaseHTTPRequestHandler):
                  def do_GET(self):
                      self.send_response(200)
                      self.end_headers()
                      self.wfile.write(b'steps_total 7\nrunning 1\nqueued{queue="main"} 1\n')
              class Server(HTTPServer):
                  def server_bind(self):
                      self.socket.bind(self.server_address)  # Without a look-up of its name.
              Server(("", 8000), Metrics).serve_forever()
          ports: [{containerPort: 8000}]
          resources:
            limits: {nvidia.com/gpu: 1}
